"""Results in the forms that other tools read: scanpy's AnnData, and xarray's Dataset."""
