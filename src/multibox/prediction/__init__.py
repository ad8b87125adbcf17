"""Running a detector on images, folders, videos, cameras and streams."""
