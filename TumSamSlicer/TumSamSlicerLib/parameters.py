"""The panel's settings. They live in the scene, so they are saved, loaded and cleared with it."""

from dataclasses import asdict, dataclass, fields

import slicer

from tumsam.segmentation.choice import SegmentOptions

MODULE = "TumSamSlicer"
FORMAT_VERSION = "1"
NO_REFINER = "none"


@dataclass(frozen=True)
class Options:
    """A model is a catalogue name or a path; empty means the default. The refiner may be "none".

    The prompter outlines from clicks and boxes; empty means the refiner.
    """

    detector: str = ""
    refiner: str = ""
    device: str = "auto"
    prompter: str = ""

    def for_contouring(self, insist: bool) -> SegmentOptions:
        detector, refiner = self.detector or None, self.refiner or None
        return SegmentOptions(detector=detector, refiner=refiner, device=self.device, insist=insist)


class Parameters:
    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self._scene = scene

    @property
    def options(self) -> Options:
        node = self._found()
        stored = {field.name: node.GetParameter(field.name) for field in fields(Options)} if node else {}
        return Options(**{name: value for name, value in stored.items() if value})

    @options.setter
    def options(self, options: Options) -> None:
        for name, value in asdict(options).items():
            self._made().SetParameter(name, value)

    def node(self, role: str) -> slicer.vtkMRMLNode | None:
        found = self._found()
        return found.GetNodeReference(role) if found else None

    def set_node(self, role: str, node: slicer.vtkMRMLNode | None) -> None:
        self._made().SetNodeReferenceID(role, node.GetID() if node else None)

    def _found(self) -> slicer.vtkMRMLScriptedModuleNode | None:
        return self._scene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode")

    def _made(self) -> slicer.vtkMRMLScriptedModuleNode:
        node = self._found()
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(MODULE)
            node.SetName(MODULE)
            node = self._scene.AddNode(node)
        # Closing a scene empties a singleton, but leaves it there.
        node.SetAttribute("ModuleName", MODULE)
        node.SetParameter("version", FORMAT_VERSION)
        return node
