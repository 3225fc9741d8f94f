package smilog

import (
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// queryTool is nvidia-smi --query-gpu or --query-compute-apps, whose names for columns are those of fieldNames.
var queryTool = &tool{
	separators: sheet.Separators,
	layoutOf:   queryLayout,
	advice:     "name the columns with --columns",
}

// openQuery also takes any log whose columns the user has named.
func openQuery(head []sheet.Line, options Options, c *clock) (form, error) {
	if len(options.Columns) > 0 {
		return newParser(findHeader(head, queryTool), head, options, c)
	}
	return openRows(queryTool, head, options, c)
}

func queryLayout(names []string) *layout {
	// A script may echo its command, whose list of columns is no header.
	isCommand := slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "--query-") })
	if l := newLayout(names, nil); l.isHeader() && !isCommand {
		return l
	}
	return nil
}
