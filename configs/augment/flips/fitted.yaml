# @package augment
flip_probability: auto # 0.5, unless two classes are mirror images.
