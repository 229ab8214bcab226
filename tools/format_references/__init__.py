"""Small models in the formats of TensorFlow's family, with the results of their own frameworks."""
