"""The method on plain tensors: boxes, priors, matching, mining, losses and NMS.

Boxes here are `xyxy` in fractions of the input. Shapes use `B` for images, `P` for priors, `G` for
objects and `C` for score columns. `settings` and `boxes` can be imported without torch.
"""
