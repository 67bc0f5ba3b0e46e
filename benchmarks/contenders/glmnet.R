# glmnet's worker. It speaks the protocol that benchmarks/worker.py describes.

reply <- function(json) {
  cat("@reply", json, "\n")
  flush(stdout())
}

for (package in c("glmnet", "doMC", "jsonlite")) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
    reply(sprintf('{"missing": "no R package %s"}', package))
    quit()
  }
}

load_problem <- function(folder) {
  read <- function(name) {
    file <- file.path(folder, name)
    readBin(file, "double", file.size(file) / 8)
  }
  index <- fromJSON(file.path(folder, "index.json"))
  problem <- index$scalars
  for (name in names(index$dense)) {
    problem[[name]] <- read(name)
    if (length(index$dense[[name]]) > 1) dim(problem[[name]]) <- index$dense[[name]]
  }
  if (!is.null(index$sparse$X)) {
    problem$X <- sparseMatrix(
      i = read("X.indices"), p = read("X.indptr"), x = read("X.data"),
      dims = index$sparse$X, index1 = FALSE
    )
  }
  if (problem$loss == "cox") colnames(problem$y) <- c("time", "status")
  problem
}

save_solution <- function(fit, lams, folder) {
  if (is.list(fit$beta)) {  # one matrix for each class
    coef <- simplify2array(lapply(fit$beta, function(beta) t(as.matrix(beta))))
    intercept <- t(fit$a0)
  } else {
    coef <- t(as.matrix(fit$beta))
    intercept <- as.array(if (is.null(fit$a0)) numeric(nrow(coef)) else fit$a0)
  }
  arrays <- list(lams = as.array(lams), coef = coef, intercept = intercept)
  dir.create(folder, showWarnings = FALSE)
  for (name in names(arrays)) writeBin(as.double(arrays[[name]]), file.path(folder, name))
  write_json(list(dense = lapply(arrays, dim)), file.path(folder, "index.json"))
}

run <- function(problem, job, tol, parallel) {
  family <- switch(problem$loss, squared = "gaussian", logistic = "binomial", problem$loss)
  control <- list(fdev = 0, devmax = 1)  # never end the path early
  method <- if (ncol(problem$X) < 500) "covariance" else "naive"  # glmnet's own rule
  if (!is.null(tol)) {
    control <- c(control, list(thresh = tol, maxit = 1e9, mxit = 1e4))
    # A tight tolerance takes many passes, which a Gram matrix makes cheap on tall data.
    if (nrow(problem$X) > ncol(problem$X)) method <- "covariance"
  }
  fit_with <- function(solver, ...) {
    solver(
      problem$X, problem$y, family = family, alpha = problem$l1_ratio, lambda = problem$lams,
      standardize = FALSE, type.gaussian = method, cox.ties = "efron", control = control, ...
    )
  }
  if (job != "cv") return(fit_with(glmnet))
  fit_with(cv.glmnet, foldid = problem$folds + 1, parallel = parallel)$glmnet.fit
}

folder <- commandArgs(trailingOnly = TRUE)[1]
problem <- load_problem(file.path(folder, "problem"))
registerDoMC(length(parallel::mcaffinity()))
reply(sprintf('{"version": "%s"}', packageVersion("glmnet")))

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  request <- fromJSON(line)
  start <- Sys.time()
  fit <- run(problem, request$job, request$tol, request$parallel)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  reply(sprintf('{"seconds": %.9f}', seconds))
  if (request$save) {
    save_solution(fit, problem$lams, file.path(folder, "solution"))
    reply("{}")
  }
}
