"""Results as pictures, animations and DICOM."""
