# Set exactly one of these three.
recruitment_table: null
recruitment_date: null
years_after_first_record: null

records_end: null
observed_until: null

# null skips a table that cannot be read, with a note. true makes that an error, and false reads none.
read_measurements: null
# A file of concepts and units that extends the default map.
measurement_map: null
default_map: true
# The number of days for which a drug record counts as current exposure.
exposure_days: 365
