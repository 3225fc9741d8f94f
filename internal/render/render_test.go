package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTextStaysTextAndUnknownStaysUnknown(t *testing.T) {
	table := Table{Columns: []string{"workload", "memory_bytes"}}
	table.Add(Text("=1+1"), Bytes(3<<29))
	table.Add(Text("\x1b[2J\n"), Cell{})
	table.Add(Text("日本"), Int(-5))

	for format, want := range map[Format]string{
		FormatTable: "WORKLOAD   MEMORY_BYTES\n=1+1            1.5 GiB\n\\x1b[2J\\n             -\n日本                 -5\n",
		FormatCSV:   "workload,memory_bytes\n'=1+1,1610612736\n\"\x1b[2J\n\",\n日本,-5\n",
		FormatJSON: `{"workload":"=1+1","memory_bytes":1610612736}` + "\n" +
			`{"workload":"\u001b[2J\n","memory_bytes":null}` + "\n" +
			`{"workload":"日本","memory_bytes":-5}` + "\n",
	} {
		var out strings.Builder
		require.NoError(t, table.Write(&out, format))
		require.Equal(t, want, out.String())
	}
}
