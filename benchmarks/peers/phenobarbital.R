# Prints the phenobarbital study's columns as JSON.
cat("\n", jsonlite::toJSON(as.list(nlmixr2data::pheno_sd), digits = NA, always_decimal = TRUE))
