# The R side of the `r` backend: a server that reads requests from standard input.
#
# A request is a NUL-terminated header, "NAME SIZE", followed by SIZE binary values. If NAME is
# "eval", they are bytes of R code that returns a numeric vector. Otherwise they are doubles, to be
# assigned to the variable NAME.
# The reply to `eval` is any number of "warning TEXT" lines, then "error TEXT" or
# "ok SECONDS VALUE ...", where SECONDS is the evaluation's elapsed time.

requests <- file("stdin", "rb")
variables <- new.env()

write_reply <- function(kind, text) {
  cat(kind, " ", gsub("\n", " ", paste(text, collapse = " ")), "\n", sep = "")
  flush(stdout())
}

evaluate_code <- function(code) {
  expressions <- parse(text = code)
  messages <- character()
  record_warning <- function(condition) {
    # One per row for fractional weights or counts, which are valid here. It quotes the value.
    text <- conditionMessage(condition)
    if (!startsWith(text, "non-integer")) messages <<- union(messages, text)
    invokeRestart("muffleWarning")
  }
  start_time <- Sys.time()
  values <- withCallingHandlers(eval(expressions, variables), warning = record_warning)
  end_time <- Sys.time()
  for (text in messages) write_reply("warning", text)
  seconds <- as.double(end_time) - as.double(start_time)
  write_reply("ok", sub("NA", "NaN", sprintf("%.17g", c(seconds, as.double(values)))))
}

while (length(header <- readBin(requests, "character")) > 0) {
  fields <- strsplit(header, " ")[[1]]
  size <- as.double(fields[2])
  if (fields[1] == "eval") {
    tryCatch(
      evaluate_code(rawToChar(readBin(requests, "raw", size))),
      error = function(condition) write_reply("error", conditionMessage(condition))
    )
  } else {
    assign(fields[1], readBin(requests, "double", size), envir = variables)
  }
}
