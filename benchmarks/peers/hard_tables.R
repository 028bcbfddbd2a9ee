# Writes four studies as dosing records, into the folder given. Their licences keep them out of this repository.
save <- function(table, name) write.csv(table, file.path(commandArgs(TRUE), paste0(name, ".csv")), row.names = FALSE, na = ".")
zero <- function(values) ifelse(is.na(values), 0, values)

save(nlmixr2data::warfarin, "warfarin")

cells <- nlmixr2data::wbcSim  # each infusion has a row for its start, and one with a negative rate for its end
cells$AMT[cells$RATE > 0] <- round(cells$RATE[cells$RATE > 0] * (cells$TIME[cells$RATE < 0] - cells$TIME[cells$RATE > 0]))
save(transform(cells[cells$RATE >= 0, ], EVID = pmin(EVID, 1)), "neutrophils")

levels <- with(nlme::Remifentanil, data.frame(ID, TIME = Time, DV = conc, AMT = 0, RATE = 0, EVID = 0))
doses <- with(nlme::Remifentanil, data.frame(ID, TIME = Time, DV = NA, AMT = Amt, RATE = Rate, EVID = 1))
both <- rbind(levels[!is.na(levels$DV), ], doses[doses$AMT > 0, ])
save(both[order(both$ID, both$TIME, both$EVID), ], "remifentanil")

save(with(nlme::Quinidine, data.frame(
  ID = Subject, TIME = time, DV = conc, AMT = zero(dose), II = zero(interval), SS = 1 - is.na(interval),
  EVID = ifelse(is.na(dose), 2 * is.na(conc), 1), WT = Weight, CRCL = Creatinine, GLYCO = glyco
)), "quinidine")
