package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// A DeadLetter is a message that can never be stored.
type DeadLetter struct {
	Message
	Reason string
}

// key is the same at each delivery of the message, so that a redelivery adds no row.
func (d DeadLetter) key() [16]byte {
	hash := sha256.New()
	fmt.Fprintf(hash, "%d %q ", d.Published.UnixNano(), d.Subject)
	hash.Write(d.Body)
	return [16]byte(hash.Sum(nil))
}

// setAside stores dead letters, each once. All but the body is kept to ASCII, which a database of any encoding accepts.
func (s *Store) setAside(ctx context.Context, letters []DeadLetter) error {
	if len(letters) == 0 {
		return nil
	}

	var batch pgx.Batch
	for _, d := range letters {
		batch.Queue(`INSERT INTO gpuyard_store.dead_letters (key, subject, content_type, reason, payload)
			VALUES ($1, $2, nullif($3, ''), $4, coalesce($5, ''::bytea)) ON CONFLICT DO NOTHING`,
			d.key(), ascii(d.Subject), ascii(d.ContentType), ascii(d.Reason), d.Body)
	}
	return s.pool.SendBatch(ctx, &batch).Close()
}

// ascii escapes all but printable ASCII characters, as a Go string would.
func ascii(s string) string {
	var text []byte
	for _, r := range s {
		if r >= ' ' && r <= '~' {
			text = append(text, byte(r))
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			text = append(text, quoted[1:len(quoted)-1]...)
		}
	}
	return string(text)
}
