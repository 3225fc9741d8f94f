package smilog

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// form reads one kind of log.
type form interface {
	// read takes the next line, and emits the entries that it completes. It returns emit's error.
	read(l sheet.Line, emit func(entry) error) error
	// flush emits the entries that are held when the log ends.
	flush(emit func(entry) error) error
	// ignored names the columns that have no place in a sample.
	ignored() []string
}

// errOtherForm is a form's answer to a log that is not of its kind.
var errOtherForm = errors.New("the log is of another form")

// forms open each kind of log from its head. The first that does not answer errOtherForm reads it.
var forms = []func(head []sheet.Line, options Options, c *clock) (form, error){
	openAMD,
	openMonitor,
	openTable,
	openQuery,
}

// openForm returns the form of a log, or an error that says what the log is and what to do.
func openForm(head []sheet.Line, options Options, c *clock) (form, error) {
	for _, open := range forms {
		f, err := open(head, options, c)
		switch {
		case err == nil:
			return f, nil
		case !errors.Is(err, errOtherForm):
			return nil, cmp.Or(nameUnreadForm(head), err)
		}
	}

	if err := nameUnreadForm(head); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("found no header or table of nvidia-smi or amd-smi, and line %d reads %s: "+
		"if the log has one value to a column, name them, as in --columns timestamp,index,utilization.gpu,memory.used; "+
		"otherwise %s", head[0].Number, sheet.Quote(head[0].Text), rewriteAdvice)
}
