"""The Gail model's risk factors, and their special codes in the people table."""

GAIL_FACTORS = ("n_biopsies", "hyperplasia", "age_menarche", "age_first_birth", "n_relatives")
#: The code for an unknown value of any of `GAIL_FACTORS`.
GAIL_UNKNOWN = 99
#: The code for nulliparity in `age_first_birth`.
GAIL_NULLIPAROUS = 98
