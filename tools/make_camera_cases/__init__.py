"""The camera cases: small YOLOs and a classifier, each fitted to one picture."""
