"""The table of label formats. A new one is a module in this folder and an entry in `FORMATS`."""

from typing import TYPE_CHECKING, Literal

from detector.datasets.formats.coco_json import CocoJson
from detector.datasets.formats.csv_table import CsvTable
from detector.datasets.formats.cvat_xml import CvatXml
from detector.datasets.formats.interface import Readable, Writable
from detector.datasets.formats.label_studio_json import LabelStudioJson
from detector.datasets.formats.labelme_json import LabelMeJson
from detector.datasets.formats.voc_xml import VocXml
from detector.datasets.formats.yolo_text import NUMBER, FlatYoloText, YoloText, YoloTextForCvat

# A file is of the first format that recognises it.
_IN_ORDER = LabelMeJson(), CvatXml(), VocXml(), CocoJson(), YoloText(), LabelStudioJson(), CsvTable()
FORMATS: dict[str, Readable] = {format.name: format for format in _IN_ORDER}
_LAYOUTS = YoloTextForCvat(), FlatYoloText()  # They are written in their own ways, and read as any YOLO set.
WRITABLE = {format.name: format for format in (*_IN_ORDER, *_LAYOUTS) if isinstance(format, Writable)}

if TYPE_CHECKING:
    FormatChoice = str
    LabelFormat = str
else:  # Settings are checked against these.
    FormatChoice, LabelFormat = Literal["auto", *FORMATS], Literal[*WRITABLE]

# The signs of formats that cannot be read, by suffix, so that a message can say what a folder holds.
UNSUPPORTED = {
    ".json": {
        "CreateML JSON": r'\A\s*\[.*?"coordinates"\s*:\s*\{',
        "VGG Image Annotator's JSON": r'"shape_attributes"',
        "VoTT's JSON": r'"boundingBox"\s*:\s*\{',
        "Supervisely's JSON": r'"classTitle"',
    },
    ".txt": {
        "KITTI text": rf"\A\s*[A-Za-z]\S*([ \t]+{NUMBER}){{14,15}}[ \t]*([\r\n]|\Z)",
        "VisDrone text": r"\A\s*(-?\d+,){7}\d+,?[ \t]*([\r\n]|\Z)",
        "MOT text": rf"\A\s*({NUMBER},){{8,9}}{NUMBER}[ \t]*([\r\n]|\Z)",
        "DOTA text": rf"(?m)^({NUMBER} ){{8}}[A-Za-z]",
        "text with class names and corners": r"\A\s*[A-Za-z][A-Za-z_ -]*( [\d.]+){2,3}( \d\d[\d.]*){2} *([\r\n]|\Z)",
        "Keras YOLO text": r"(?i)\A[^\n]*\.(jpe?g|png) (\d+,){4}\d",
    },
    ".csv": {"CSV with no known names for its columns": r"(?i)\A[^\n]*(x_?min|bbox|\.(jpe?g|png)\W+\d)"},
}
