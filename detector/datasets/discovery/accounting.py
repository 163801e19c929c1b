"""The reason for each file in a user's folder that is not used."""

from collections.abc import Sequence

from detector.datasets.discovery.contents import Contents
from detector.datasets.discovery.declarations import USUAL_STEMS
from detector.datasets.discovery.folder import folder_of, is_image, split_of, stem_of, suffix_of
from detector.datasets.discovery.formats import LabelFiles, format_of
from detector.datasets.formats.interface import FilePerImage, Format
from detector.datasets.labels import Problem, Split

_NOTES = ("readme", "licen", "classes.", "labelmap.", "default.")  # How the names of such files start.


def account(contents: Contents, label_files: LabelFiles, format: Format, roles: Sequence[Split]) -> dict[str, str]:
    """Returns why each unused file is so, and adds a warning to `contents.problems` for the images and labels.

    This starts from the folder's listing, so a file cannot go unreported however it came to be dropped.
    """
    folder = contents.folder
    images = [image for split in roles for image in split.images]
    paths = {path for image in images for path in (image.path, image.label_file, *image.merged_files)}
    used = {*map(folder.relative, paths)} | contents.used_files

    named = {file: _why_image(contents, file) for file in folder.every_image() if file not in used}
    for file, reason in folder.set_aside.items():
        if is_image(file) or file.endswith("/") or format_of(folder, file) == format.name:
            named[file] = reason
    quiet = dict(folder.set_aside)  # These get no warning.
    image_of = {folder.relative(image.label_file): file for file, image in contents.images.items()}
    formats = {file: name for name, files in label_files.certain.items() for file in files}
    own = {*label_files.of(format.name), *label_files.stray[format.name]}
    label_folders = {*map(folder_of, own)}
    faulty = {folder.relative(problem.file) for problem in contents.problems if problem.severity == "error"}
    others = [file for files in folder.files.values() for file in files if file not in used and file not in named]
    for file in others:
        if file in faulty:
            quiet[file] = "it has an error"
        elif file in own and contents.file_splits:
            named[file] = contents.reasons.get(file, "it labels no split that is used")
        elif file in contents.reasons:
            quiet[file] = contents.reasons[file]
        elif image_of.get(file) in named:
            quiet[file] = f"its image is not used ({image_of[file]})"
        elif file in own:
            named[file] = "no image goes with the label file"
        elif file in formats:
            named[file] = f"it holds labels in another format than the one being read ({formats[file]})"
        elif not format.numbers_classes and stem_of(file) in USUAL_STEMS and suffix_of(file) in (".yaml", ".yml"):
            named[file] = "the labels are not YOLO's (to follow its splits, set data.root to this file)"
        elif folder_of(file) in label_folders and _may_be_labels(file, format):
            named[file] = "it stands among the labels, but is not the label file of any image"
        else:
            quiet[file] = "it is not an image, a label file or a list that is followed"
    contents.problems += [Problem(folder.path(f), f"not used, because {why}", "warning") for f, why in named.items()]
    return dict(sorted((quiet | named).items()))


def _why_image(contents: Contents, file: str) -> str:
    if file in contents.reasons:
        return contents.reasons[file]
    if file in contents.images:
        hint = " (data.eval=test would score it)" if split_of(folder_of(file)) == "test" else ""
        return f"it is in no split that is used{hint}"
    if folder_of(file) in contents.folder.outputs:
        return "it has no labels and is in one of our output folders"
    return "the image has no annotation"


def _may_be_labels(file: str, format: Format) -> bool:
    """Such as an empty or broken label file that has lost its image, or `a.txt.bak`."""
    name = file.rpartition("/")[2].lower()
    return isinstance(format, FilePerImage) and format.suffix in name and not name.startswith(_NOTES)
