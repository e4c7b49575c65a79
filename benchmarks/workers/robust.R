# quantreg's and MASS's side of the protocol in benchmarks/external.py. The work is "rlm", or a method of rq.fit.
suppressMessages({
  library(quantreg)
  library(MASS)
})

folder <- commandArgs(trailingOnly = TRUE)[1]
load_array <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- load_array("y")
A <- cbind(1, matrix(load_array("Z"), nrow = length(y)))
q <- load_array("lams")

requests <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(requests, 1)) > 0) {
  request <- strsplit(line, " ")[[1]]
  tolerance <- as.numeric(request[2])
  start <- Sys.time()
  fit <- suppressWarnings(
    if (request[1] == "rlm") rlm(A, y, acc = tolerance, maxit = 200) else rq.fit(A, y, q, request[1], eps = tolerance)
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.vector(c(fit$coefficients, if (request[1] == "rlm") 1.345 * fit$s)), file.path(folder, "answer"))
  cat(seconds, "\n")
}
