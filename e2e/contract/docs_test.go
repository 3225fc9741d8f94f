package contract

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlock    = regexp.MustCompile("(?s)```.*?```")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^a-z0-9_ -]`)
)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/reference/*.md"} {
		pages, err := filepath.Glob("../../" + pattern)
		require.NoError(t, err)
		require.NotEmpty(t, pages, pattern)

		for _, page := range pages {
			for _, link := range markdownLink.FindAllStringSubmatch(prose(t, page), -1) {
				checkLink(t, page, link[1])
			}
		}
	}
}

// checkLink checks a link to a file of the project, or to a heading in one. It leaves other sites alone.
func checkLink(t *testing.T, page, link string) {
	if strings.Contains(link, "://") {
		return
	}

	path, anchor, _ := strings.Cut(link, "#")
	target := page
	if path != "" {
		target = filepath.Join(filepath.Dir(page), path)
	}

	_, err := os.Stat(target)
	if assert.NoError(t, err, "%s links to %s", page, link) && anchor != "" {
		assert.Contains(t, anchors(t, target), anchor, "%s links to %s", page, link)
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

// prose returns a page without its blocks of code.
func prose(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	return codeBlock.ReplaceAllString(string(text), "")
}
