"""The one join between IL methods and native bodies, and the fates that follow from it."""
