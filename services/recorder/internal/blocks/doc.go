// Package blocks is the format in which samples and trends are stored. It does no I/O.
//
// A block is a row that holds many samples of one instant. It has a part for each section of its table, such as GPUs
// or owners: a string of bits, the key of the layout that describes those bits, and an array of odd values.
//
// A layout has a place for each subject. A place begins with a bit that says whether the subject has a sample in the
// block, and gives each field an Encoding. The views join blocks to layouts, and decode in SQL what Decode does in Go.
//
// An Encoder writes an event as it arrives, with each field's usual encoding. A Plan merges the samples of many nodes,
// with the narrowest encodings that a Survey of their time allows. Both give the same kind of row.
//
// docs/reference/storage.md describes the format. Stored rows depend on each field's order, scale and usual encoding.
package blocks
