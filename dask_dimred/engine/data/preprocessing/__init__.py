"""What is done to the values between the store and a method, block by block as they are read."""
