"""The sample scan that Slicer's Sample Data module offers. It is downloaded only when the user asks for it."""

_COMMIT = "0f4a794341adf7adb850d308d04026cbba32c487"
_FILE = "BraTS-MET-00110-000-t1c.nii.gz"


def register_sample(thumbnail: str) -> None:
    """A scan of TCIA's Pretreat-MetsToBrain-Masks (CC BY 4.0), as the AURORA project distributes it."""
    try:
        from SampleData import SampleDataLogic
    except ImportError:
        return  # the user has switched that module off
    SampleDataLogic.registerCustomSampleDataSource(
        category="TumSam",
        sampleName="BrainMetastasis",
        thumbnailFileName=thumbnail,
        uris=f"https://raw.githubusercontent.com/BrainLesion/AURORA/{_COMMIT}/example/data/{_FILE}",
        fileNames=_FILE,
        checksums="SHA256:60dea0229037efb7f51e8c61697013094375ad02e24c1924de54035d41d777fe",
        nodeNames="BrainMetastasis",
    )
