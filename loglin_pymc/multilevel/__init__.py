"""Tables in which one factor has many levels, such as the small areas of a survey."""
