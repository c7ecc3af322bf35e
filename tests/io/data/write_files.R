# Writes the R files in this directory: `Rscript write_files.R`. The SAS file needs haven.
integer64 <- function(low, high) {
  structure(readBin(writeBin(c(rbind(low, high)), raw()), "double", length(low)), class = "integer64")
}
frame <- data.frame(
  id = c(100000, 12000000, 1234567),
  sex = factor(c("male", NA, "female"), levels = c("male", "female", "unused")),
  code = c("008.5", NA, "São Paulo"),
  date = as.Date(c("1950-03-04", "2010-12-31", NA)),
  time = as.POSIXct(c("2010-07-01 00:30", NA, "1969-12-31 23:30"), tz = "Europe/Berlin"),
  died = c(TRUE, NA, FALSE),
  count = c(1L, NA, 3L),
  bmi = c(27.5, NA, 31.25),
  row.names = c("4", "9", "2")
)
write.csv(frame, "write_csv.csv")
write.csv2(frame, "write_csv2.csv")
write.table(transform(frame, time = format(time)), "write_table.txt")
write.table(frame, "write_table.tsv", sep = "\t")
saveRDS(frame, "frame.rds")
saveRDS(frame, "version_2.rds", version = 2, compress = "xz")
saveRDS(frame$id, "ids.rds")
write.csv(frame$id, "ids.csv")
write.table(frame$id, "ids.txt")
saveRDS(list(a = 1), "list.rds")

classes <- data.frame(score = 1:3)
classes$score <- scale(classes$score)
classes$id <- integer64(c(1L, 0L, 7L), c(2097152L, NA, 0L))
classes$date <- structure(c(0L, NA, 14693L), class = c("IDate", "Date"))
classes$sex <- structure(
  c(2, 1, NA), labels = c(male = 1, female = 2), class = c("haven_labelled", "vctrs_vctr", "double")
)
classes$nested <- list(1, 2:3, "a")
class(classes) <- c("tbl_df", "tbl", "data.frame")
saveRDS(classes, "classes.rds")

if (requireNamespace("haven", quietly = TRUE)) {
  frame$sex <- as.character(frame$sex)
  frame$time <- as.POSIXct(format(frame$time), tz = "UTC")
  attr(frame$date, "format.sas") <- "DATE"
  attr(frame$time, "format.sas") <- "DATETIME"
  frame$bmi[2] <- haven::tagged_na("A")
  # pandas truncates the last text that haven writes, which would otherwise be a format.
  attr(frame$bmi, "label") <- "Body mass index at recruitment"
  haven::write_sas(frame, "frame.sas7bdat")
}
