"""The one trainer: recipes, the image cache, the step, the schedule and the run folder."""
