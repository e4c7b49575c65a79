# Prints lm's coefficients. Arguments: a raw float64 file that holds y and then each column, and the number of rows.
arguments <- commandArgs(trailingOnly = TRUE)
table <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), nrow = as.integer(arguments[2]))
coef <- coef(lm(table[, 1] ~ 0 + table[, -1]))
cat(sprintf("%.17g", ifelse(is.na(coef), 0, coef)))  # NA marks a column that lm dropped
