// Package dcgm turns the stored series of dcgm-exporter into measurements. It does no I/O.
//
// A card is a whole GPU, with its MIG slices. A tick is all that one scrape says of one card, whichever series say it:
// the exporter repeats a value for each owner, and each change of owner begins new series. A scraper is one server's
// scraping of one target, and its cadence is the usual time between its ticks.
//
// Time is cut into blocks at fixed instants. Which of a block's ticks count depends only on the samples in it and in the
// two blocks beside it, so it is the same wherever an import began, and however its samples were fetched.
//
// A measurement's identity is its node, its time and its cards.
package dcgm
