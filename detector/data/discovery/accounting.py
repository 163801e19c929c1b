"""The reason for each file in a user's folder that is not used."""

from collections import defaultdict
from collections.abc import Sequence

from detector.data.discovery.contents import Contents
from detector.data.discovery.folder import ANY_IMAGE_SUFFIX, folder_of, split_of, suffix_of
from detector.data.discovery.formats import LabelFiles
from detector.data.labels import Problem, Split

MAX_NAMED = 3  # A folder with more files than this, all unused for one reason, is reported as a whole.


def account(
    contents: Contents, label_files: LabelFiles, format: str, roles: Sequence[Split]
) -> tuple[dict[str, str], list[Problem]]:
    """Why each unused file is so, and a warning for those that are images or labels.

    This starts from the folder's listing, so a file cannot go unreported however it came to be dropped.
    """
    folder = contents.finder.folder
    root = folder.path("")
    used_images = {image.path for split in roles for image in split.images}
    used = {path.removeprefix(root) for path in used_images} | contents.used_files
    if contents.file_splits:
        files = {file for split in roles for image in split.images for file in (image.label_file, *image.merged_files)}
        used |= {file.removeprefix(root) for file in files}
    else:
        used |= {i.label_file.removeprefix(root) for i in contents.images.values() if i.path in used_images}
    unused_images = [file for file in folder.every_image() if file not in used]
    others = [file for files in folder.files.values() for file in files if file not in used]

    named: dict[str, str] = {}  # These get a warning.
    quiet = dict(folder.set_aside)
    for file in unused_images:
        if file in contents.reasons:
            named[file] = contents.reasons[file]
        elif file in contents.images:
            named[file] = f"it is in no split that is used{_hint(file)}"
        elif folder_of(file) in folder.outputs:
            named[file] = "it has no labels and is in one of our output folders"
        else:
            named[file] = "the image has no annotation"
    named |= {file: reason for file, reason in quiet.items() if suffix_of(file) in ANY_IMAGE_SUFFIX}

    unused = {*unused_images}
    images_of = {image.label_file.removeprefix(root): file for file, image in contents.images.items()} if others else {}
    formats = {file: name for name, files in label_files.certain.items() for file in files} if others else {}
    own = {*label_files.of(format), *label_files.stray_yolo * (format == "yolo")} if others else set()
    label_folders = {*map(folder_of, own)}
    for file in others:
        if file in unused:
            continue
        if file in contents.reasons:
            quiet[file] = contents.reasons[file]
        elif file in own and contents.file_splits:
            named[file] = "it labels no split that is used"
        elif images_of.get(file) in unused:
            quiet[file] = f"its image is not used ({images_of[file]})"
        elif file in own:
            named[file] = "no image goes with the label file"
        elif file in formats:
            named[file] = f"it holds labels in another format than the one being read ({formats[file]})"
        elif folder_of(file) in label_folders and _may_be_labels(file, format):
            named[file] = "it stands among the labels, but is not the label file of any image"
        else:
            quiet[file] = "it is not an image, a label file or a list that is followed"
    reasons = dict(sorted((quiet | named).items()))
    return reasons, _warnings(contents, named, used)


def _hint(file: str) -> str:
    return " (data.eval=test would score it)" if split_of(folder_of(file)) == "test" else ""


def _may_be_labels(file: str, format: str) -> bool:
    """Such as an empty or broken label file that has lost its image, or `a.txt.txt`."""
    name = file.rpartition("/")[2].lower()
    suffix = {"yolo": ".txt", "voc": ".xml", "labelme": ".json"}.get(format)
    is_note = name.startswith(("readme", "licen", "classes.", "labelmap.", "default."))
    return suffix is not None and suffix in name and not is_note


def _warnings(contents: Contents, reasons: dict[str, str], used: set[str]) -> list[Problem]:
    groups = defaultdict(list)
    for file, reason in reasons.items():
        groups[folder_of(file), reason].append(file)
    folders_in_use = {*map(folder_of, used)} if groups else set()
    path, problems = contents.finder.folder.path, []
    for (folder, reason), files in groups.items():
        cause = f"not used, because {reason}"
        if len(files) > MAX_NAMED and folder not in folders_in_use:
            particulars = f"{len(files):,} files here, such as {files[0].rpartition('/')[2]}"
            problems.append(Problem(path(folder), f"{cause}: {particulars}", "warning", len(files)))
        else:
            problems += [Problem(path(file), cause, "warning") for file in files]
    return problems
