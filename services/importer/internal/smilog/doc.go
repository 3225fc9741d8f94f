// Package smilog reads the logs of nvidia-smi and amd-smi, as the tools write them and as shells and
// spreadsheets save them again. Each form of log has a file, and an entry in forms.
//
// A tick is the rows that one query writes: one for each GPU, or for each process.
// The cadence is the usual time between ticks.
//
// Read streams. It first holds the head of the log, from which it learns the form,
// the spelling of dates and numbers, and the cadence. After that it holds one tick at a time.
// A damaged line is skipped and reported. A value that could be read in two ways stops the
// read, with an error that names the flag that settles it. No value is guessed.
//
// A row's identity is its node, GPU, process and time. It does not depend on the
// file, the line or the spelling, so overlapping copies of a log give the same events.
package smilog
