// Package smilog reads logs of "nvidia-smi --query-gpu" and "--query-compute-apps",
// as the tool writes them and as shells and spreadsheets save them again.
//
// Read streams: it holds the head of the log, from which it learns the separator,
// the spelling of dates and numbers and the cadence, and after that one tick.
// A damaged line is skipped and reported. What could be read in two ways stops the
// read with an error that names the flag that settles it. No value is guessed.
//
// A row's identity is its node, GPU, process and time. It does not depend on the
// file, the line or the spelling, so overlapping copies of a log give the same events.
package smilog
