"""The sample scan that Slicer's Sample Data module offers. It is downloaded only when the user asks for it."""

from tumsam.models.sample import SAMPLE_FILE, SAMPLE_SHA256, SAMPLE_URL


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
        uris=SAMPLE_URL,
        fileNames=SAMPLE_FILE,
        checksums=f"SHA256:{SAMPLE_SHA256}",
        nodeNames="BrainMetastasis",
    )
