# @package _global_
# Which detections predict and an exported graph report.
threshold: stored # The score that a box must exceed: a number, {cat:0.3,dog:0.5}, per_class or for_precision.
one_class: true # Give an object only its best class.
