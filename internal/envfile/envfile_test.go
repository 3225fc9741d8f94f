package envfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestAnEditedFileReadsLikeAWrittenOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "env")
	want := map[string]string{"A": "x://h?a=b", "B": "é"}
	require.NoError(t, Write(path, want))
	clean, err := os.ReadFile(path)
	require.NoError(t, err)

	edited := "# ours\r\n\r\nexport A=\"x://h?a=b\"\r\n B = 'é' "
	saved := []string{string(clean), edited, "\ufeff" + edited}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			wide, err := unicode.UTF16(order, mark).NewEncoder().String(edited)
			require.NoError(t, err)
			saved = append(saved, wide)
		}
	}

	for _, content := range saved {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		got, err := Load(path)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestABadLineIsNumberedButNotShown(t *testing.T) {
	path := filepath.Join(t.TempDir(), "env")
	require.NoError(t, os.WriteFile(path, []byte("A=1\nhunter2\n"), 0o600))

	_, err := Load(path)
	require.ErrorContains(t, err, "line 2")
	require.NotContains(t, err.Error(), "hunter2")
}
