"""The published SSD networks: VGG16, MobileNet v1 and SSDLite."""
