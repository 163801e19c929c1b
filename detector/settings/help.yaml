# The first screen of each verb's --help.
train: |
  Train a detector: python train.py [key=value ...]

    python train.py experiment=demo                        a minute on a laptop, with nothing to download
    python train.py model=ssd300                           the paper's recipe, on VOC 2007+2012
    python train.py data=custom data.root=my-folder        your own VOC, COCO or YOLO labels
    python train.py output_dir=runs/NAME                   resume that run
    python train.py -m trainer.lr=1e-3,3e-4 recipe=fast    a sweep, which ends with a table

    model=ssd300          or ssd512, yolov2
    backbone=resnet18     or vgg16, darknet19; with data=custom, mobilenetv3 is smaller and resnet50-coco larger
    data=voc              or voc07, coco, custom; data.root=FOLDER says where it is
    recipe=paper          or fast, finetune
    checkpoint=FILE       start from a trained model, or from ssd300-coco, yolov2-coco, ...
    output_dir=FOLDER     by default, a new folder under runs/
    trainer.epochs=50     or trainer.steps=1000, or trainer.minutes=10
    trainer.batch_size=16 trainer.accumulation=2 splits it, to save memory
    trainer.lr=0.001      by default, the recipe's, scaled to the batch size
    trainer.device=cpu    or cuda, cuda:1
    model.size=512        the input size in pixels, or [640,192]; data=custom fits it, unless fit=false
    --config-dir DIR      adds your own configs; --cfg job prints the settings and stops
eval: |
  Score a model, or files of detections: python eval.py [key=value ...]

    python eval.py checkpoint=runs/NAME/last.pt                      on the data that training scored it on
    python eval.py checkpoint=FILE data=custom data.root=my-folder   on other data
    python eval.py checkpoint=a.pt,b.pt                              compared on the same images; or 'runs/*/last.pt'
    python eval.py detections=results.json data=coco                 COCO's or predict's JSON, or a folder of text files

    data.eval=val            the split to score on
    output_dir=FOLDER        by default, a new folder under runs/
    evaluation.coco=true     also give COCO's figures
    trainer.device=cpu       or cuda, cuda:1
    trainer.precision=fp32   or bf16, fp16
predict: |
  Find objects in images or a video: detector predict checkpoint=FILE source=PATH [key=value ...]

    detector predict checkpoint=runs/NAME/model.pt source=photos/

    checkpoint=NAME      or a published one: ssd300-coco, yolov2-coco, yolov2-voc, yolov2-tiny-coco, yolov2-tiny-voc
    source=PATH          an image, a video, a folder or a quoted glob; or a camera's number or a stream's URL, until Ctrl-C
    stride=5             use one frame in five of a video
    threshold=0.4        the score that a box must exceed; or {cat:0.3}, per_class, for_precision. Default: model.pt's
    labels=yolo          or voc, coco, yolo-flat, yolo-cvat: also write dataset/, to correct and train on
    pick=50              write only the 50 images that are most worth correcting
    draw=false           write detections.json alone
    output_dir=FOLDER    by default, a new folder under runs/
    trainer.device=cpu   or cuda, cuda:1
info: |
  Show a checkpoint's classes, data, scores and thresholds.

    detector info checkpoint=runs/NAME/model.pt
check: |
  Summarise a data set, draw it and list its problems. It takes train's settings.

    detector check data=custom data.root=my-folder
anchors: |
  Fit YOLOv2's anchors, or with model=ssd300 SSD's priors, to the training boxes. It takes train's settings, and count.

    detector anchors data=custom data.root=my-folder count=5 model.size=416
export: |
  Write a checkpoint as ONNX or as Darknet files.

    detector export checkpoint=FILE threshold=0.4
    detector export checkpoint=FILE bare=true
    detector export checkpoint=FILE precision=int8
    detector export checkpoint=FILE format=darknet
convert: |
  Make a checkpoint from the weights of Darknet, ssd.pytorch or torchvision.

    detector convert weights=yolov2-voc.weights output_dir=yolov2-voc
    detector convert weights=mine.weights cfg=mine.cfg names=mine.names
fetch: |
  Download the data and weights that a train command needs, for use offline. It takes train's settings.

    detector fetch model=ssd300 data=voc07
