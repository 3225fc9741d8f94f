package join

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/textfile"
)

const maxInvitationBytes = 64 << 10

// ReadInvitation reads an invitation from a file, or from standard input for "-". At a terminal it writes a prompt,
// and does not show what is pasted.
func ReadInvitation(path string, prompt io.Writer) (access.Invitation, error) {
	text, err := readText(path, prompt)
	if err != nil {
		return access.Invitation{}, err
	}
	return access.ParseInvitation(string(text))
}

func readText(path string, prompt io.Writer) ([]byte, error) {
	if path != "-" {
		return textfile.Read(path, maxInvitationBytes)
	}

	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return io.ReadAll(textfile.NewReader(io.LimitReader(os.Stdin, maxInvitationBytes)))
	}

	fmt.Fprint(prompt, "Paste the invitation (it is not shown), then press Enter: ")
	defer fmt.Fprintln(prompt)
	return term.ReadPassword(stdin)
}
