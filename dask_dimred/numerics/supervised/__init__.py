"""Class statistics, discriminants, and the losses and steps of metric learning."""
