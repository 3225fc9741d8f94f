// Package sheet reads the lines, cells, numbers and times of a table of text, as shells and spreadsheets in any
// locale save it. It guesses nothing: a value that can be read in two ways is an error for which IsAmbiguous holds.
package sheet
