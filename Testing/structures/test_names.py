"""The type of a structure, from names as clinics write them."""

import pytest

from tumsam.imaging import MASS, TISSUE, Code, Segment, Terminology

NAMES = {
    "GTV": (
        *("GTV", "gtv_1", "GTV-1", "GTV 2 left", "GTV1^cavity", "GTVp", "GTV_total", "TV", "Met 1", "mets", "Tumour"),
        *("Lesion 12", "Met 3 L frontal", "Metastase 2 links", "Läsion 1", "Métastase 1", "Tumeur droite", "Lésion 2"),
        *("Metástasis 1", "Lesione 2 dx", "Lesão 1", "Метастаз 1", "転移1", "肿瘤 2"),
    ),
    "PTV": ("PTV", "PTV_2400", "ptv 1 left", "PTVp1", "GTV1+2mm", "GTV + 1.5 mm"),
    "CTV": ("CTV_cavity", "CTV1"),
    "ORGAN": (
        *("Brainstem", "Brain stem", "OpticNrv_L", "Optic nerve left", "Lens_R", "Cochlea_R", "*Skull", "Brain-GTV"),
        *(
            "Brainstem_PRV03",
            "Hirnstamm",
            "Sehnerv li",
            "Tronc cérébral",
            "Nerf optique G",
            "Tronco encefálico",
            "BODY",
        ),
    ),
    "": (
        *("Peritumoral edema", "Tumor edema", "Tumor bed", "GTV old", "GTV Dr B", "GTV1_2mm", "GTV1+2", "Met cavity"),
        *("new L frontal", "Brainstem met", "Brain met 2", "Lesion 1 ptv", "Helmet", "Tumorödem", "Œdème tumoral"),
        *("Cerebellum", "Segment_1", "Label 3", "Ring", "zGTV", "non-tumor", "2", ""),
    ),
}


@pytest.mark.parametrize(("kind", "names"), NAMES.items())
def test_only_a_whole_name_gives_a_type(kind, names):
    assert {name: Segment(name, 1, terminology=MASS).type for name in names} == dict.fromkeys(names, kind)


@pytest.mark.parametrize(
    ("name", "stated", "kind"),
    [
        ("new L frontal", "GTV", "GTV"),
        ("Brainstem", "GTV", "GTV"),
        ("PTV 1", "GTV", "PTV"),
        ("GTV1", "PTV", "PTV"),
        ("Lesion 1", "ORGAN", "ORGAN"),
        ("Wax", "BOLUS", "BOLUS"),
    ],
)
def test_a_stated_type_holds_unless_the_name_is_that_of_a_margin(name, stated, kind):
    assert Segment(name, 1, roi_type=stated).type == kind


def test_a_terminology_gives_a_type_only_if_it_names_a_neoplasm_or_anatomy():
    edema, neoplasm = (MASS._replace(type=Code("SCT", value, "")) for value in ("79654002", "14799000"))
    anatomy = Terminology(Code("SCT", "123037004", "Anatomical Structure"), Code("SCT", "35764002", "Ventricle"))
    kinds = [Segment("A", 1, terminology=each).type for each in (TISSUE, MASS, edema, neoplasm, anatomy)]
    assert kinds == ["", "", "", "GTV", "ORGAN"]
