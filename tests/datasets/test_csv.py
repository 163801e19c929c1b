"""Tables of boxes. The images are 64 x 48."""

import pytest

from tests.datasets.folders import CAT, DOG, IMAGE, VOC

ALL = {"train": "all", "eval": "all"}
IMAGES = {"images/a.jpg": IMAGE, "images/b.jpg": IMAGE}
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
# One box in each corner of the image, in three forms.
CORNERS = [(1, 2, 21, 18), (40, 1, 62, 15), (2, 30, 20, 46), (42, 28, 62, 46)]
FORMS = {
    "two corners": CORNERS,
    "a top left corner and a size": [(1, 2, 20, 16), (40, 1, 22, 14), (2, 30, 18, 16), (42, 28, 20, 18)],
    "a centre and a size": [(11, 10, 20, 16), (51, 8, 22, 14), (11, 38, 18, 16), (52, 37, 20, 18)],
}


@pytest.fixture
def table(check):
    return lambda text: check(IMAGES | {"boxes.csv": text}, **ALL)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,dog,16,12,48,36\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,128,96,dog,32,24,96,72\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,32,24,dog,16,12,48,36\n",
        ",image_id,class_id,class_name,x_min,y_min,x_max,y_max\n0,a,3,dog,16.0,12.0,48.0,36.0",
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,dog,0.25,0.75,0.25,0.75,-1\n",
        "path,x1,y1,x2,y2,label\nC:\\photos\\a.jpg,16,12,48,36,dog\n",
        "image,label,left,top,width,height\na.jpg,dog,16,12,32,24\n",
        "image,label,width,height,cx,cy,w,h\na.jpg,dog,64,48,32,24,32,24\n",
        "image,label,x_center,y_center,width,height\na.jpg,dog,.5,.5,.5,.5\n",
        'image,label,bbox_xywh\na.jpg,dog,"[16, 12, 32, 24]"\n',
        '\ufeff"File name";"Class";"xmin";"ymin";"xmax";"ymax"\r\n"a.jpg";"dog";16,0;12;48,00;36\r\n;;;;;\r\n',
        "My labels\n\nfilename\tclass\txmin\tymin\txmax\tymax\ra.jpg\tdog\t16\t12\t48\t36\r",
        f'filename , class , xmin , ymin , xmax , ymax\n a.jpg , "dog", 16 , 12 , 48 , 36,\n{HEADER}',
    ],
)
def test_each_table_holds_the_same_dog(text, table):
    found = table(text)
    assert (found.objects("images/a.jpg"), found.errors) == (DOG, "")


@pytest.mark.parametrize("form", FORMS)
def test_the_boxes_show_what_a_bbox_means(form, table):
    rows = "".join(f'{stem},"{[*box]}",usask_1\n' for stem in "ab" for box in FORMS[form])
    found = table(f"image_id,bbox,source\n{rows}")
    assert found.objects("images/b.jpg") == [("object", box) for box in CORNERS]
    assert "every box is of one class" in found.warnings


def test_one_faulty_box_does_not_change_the_meaning_of_the_others(table):
    rows = "".join(f'a,dog,"{[*box]}"\n' for box in [(10, 10, 20, 20), (12, 8, 22, 18), (20, 20, 12, 12)])
    assert "more than one way" in table(f"image_id,class,bbox\n{rows}").errors


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,class,x,y,w,h\na,dog,20,20,10,10", "Rename 'x' and 'y' xmin and ymin for a top left corner"),
        ('image,class,bbox\na,dog,"[10,10,20,20]"', "Rename it bbox_xyxy for two corners, or bbox_xywh for"),
        ("image,class,xmin,ymin,width,height\n" + "a,dog,9,9,64,48\n" * 3, "most boxes do not fit their images"),
        ("image,width,height,xmin,ymin,width,height\na,64,48,1,1,9,9", "two columns could hold the box"),
        ("image,class,label,xmin,ymin,xmax,ymax\na,1,dog,1,1,9,9", "the class: 'class' and 'label'"),
        ("image,class,xmin,ymin,xmax\na,dog,1,1,9", "the columns do not make a box"),
        ("photo no,xmin,ymin,xmax,ymax\na,1,1,9,9", "no column names the image"),
        (HEADER + "a.jpg,dog,16,5,12,48,36", "line 2 has 7 cells, but there are 6 columns"),
        (HEADER + "a.jpg,dog,1,1,9,9\nb.jpg,dog,1,,9,9", "line 3 needs a box of four numbers"),
        (HEADER + 'a.jpg,dog,1,1,"1,024",9', "decimals or thousands: '1,024' on line 2"),
        (HEADER + "a.jpg,,1,1,9,9", "line 2 has a box but no class"),
        (HEADER + ",dog,1,1,9,9", "line 2 names no image"),
        (HEADER + "a.jpg,dog,30,20,9,9", "is inverted"),
        (HEADER + "a.jpg,dog,1,1,inf,9", "not finite"),
        (HEADER + "c.jpg,dog,1,1,9,9", "its labels are in"),
        ('image,xmin,ymin,xmax,ymax,class\na,1,1,9,9,"dog\nb,1,1,9,9,dog', "a quotation mark is not closed"),
        ((HEADER + "a.jpg,dog,1,1,9,9").encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, cause, table):
    errors = table(text).errors
    assert cause in errors and "boxes.csv" in errors


def test_splits_and_backgrounds(check):
    rows = "a.jpg,dog,16,12,48,36,TRAIN\nb.jpg,cat,24,18,40,30,valid\nc.jpg,No finding,,,,,TRAIN\n"
    files = {"images/c.jpg": IMAGE, "boxes.csv": HEADER.replace("\n", ",split\n") + rows}
    found = check(IMAGES | files)
    assert found.uses == {"images/a.jpg": "train", "images/b.jpg": "val", "images/c.jpg": "train"}
    assert [found.objects(f"images/{stem}.jpg") for stem in "abc"] == [DOG, CAT, []]
    assert found.summary["classes"] == ["cat", "dog"]


def test_a_table_gives_way_to_the_files_that_it_was_made_from(check):
    files = VOC | {"train_labels.csv": HEADER + "t1.jpg,bird,1,1,9,9\n"}
    assert check(files).objects("train/t1.jpg") == DOG
    assert check(files, format="csv", **ALL).objects("train/t1.jpg") == [("bird", (1, 1, 9, 9))]
