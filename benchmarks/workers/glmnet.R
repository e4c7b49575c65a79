# glmnet's side of the protocol in benchmarks/external.py.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1)  # no early exit from the path

folder <- commandArgs(trailingOnly = TRUE)[1]
load_array <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- load_array("y")
Z <- matrix(load_array("Z"), nrow = length(y))
lams <- load_array("lams")
folds <- load_array("folds") + 1
updates <- if (nrow(Z) > ncol(Z)) "covariance" else "naive"

requests <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(requests, 1)) > 0) {
  request <- strsplit(line, " ")[[1]]
  solve_by <- function(solver, ...) {
    solver(Z, y, lambda = lams, standardize = FALSE, thresh = as.numeric(request[2]), maxit = 1e9,
           type.gaussian = updates, ...)
  }
  start <- Sys.time()
  fit <- if (request[1] == "cv") solve_by(cv.glmnet, foldid = folds) else solve_by(glmnet, intercept = FALSE)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.vector(if (request[1] == "cv") fit$cvm else as.matrix(fit$beta)), file.path(folder, "answer"))
  cat(seconds, "\n")
}
