"""What to train, and on what."""

from dataclasses import dataclass
from pathlib import Path

from tumsam.cohorts import Case
from tumsam.training.data.labelled import LesionChoice


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    scans: tuple[Case, ...]
    negatives: tuple[Case, ...] = ()  # scans without a lesion; a mask marks what counts neither way
    output: Path
    preset: str
    labels: tuple[int, ...] = ()
    segment: str | None = None
    strip: str = "auto"
    generated_lesions: bool = False
    steps_per_epoch: int | None = None  # None takes the preset's
    validation_share: float = 0.2
    validation_patients: tuple[str, ...] = ()  # in place of a share
    seed: int = 0
    base: str = "sam"  # the weights that a refiner starts from
    encoder_blocks: int | None = None  # how many of its encoder's blocks a refiner keeps; None keeps its base's
    base_detector: str | None = None  # an nnU-Net to go on training
    detector_labels: tuple[int, ...] | None = None  # those of that nnU-Net that are lesion; None follows its names
    detector: str | None = None  # whose findings a refiner learns to correct
    # These may change between an interrupted run and its resumption.
    epochs: int | None = None
    device: str = "auto"
    aligned: bool = False
    plain_trainer: bool = False  # the user's word that the base's custom trainer left its network unchanged
    public_cases: bool = False  # whether the model's files may name the patients
    name: str = ""
    data_description: str = ""
    validation_note: str = ""
    terms: str = ""

    @property
    def all_scans(self) -> tuple[Case, ...]:
        return self.scans + self.negatives

    @property
    def contours(self) -> LesionChoice:
        return LesionChoice(self.segment, self.labels, self.aligned)
