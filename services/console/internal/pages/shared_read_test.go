package pages

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASlowReadIsSharedAndNeverHoldsUpAPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		s := newSharedRead(t.Context(), time.Second, func(context.Context) (int64, error) {
			time.Sleep(5 * time.Second)
			return reads.Add(1), nil
		})

		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() {
				_, err := s.get(time.Now().Add(maxWait))
				assert.ErrorIs(t, err, errNotYet)
			})
		}
		requests.Wait()

		// The read rests for ten times as long as it took.
		for range 50 {
			time.Sleep(time.Second)
			_, _ = s.get(time.Now())
		}
		assert.EqualValues(t, 1, reads.Load())

		time.Sleep(maxResultAge)
		_, err := s.get(time.Now())
		require.ErrorIs(t, err, errNotYet, "an old result is not passed off as new")
		got, err := s.get(time.Now().Add(time.Minute))
		require.NoError(t, err)
		assert.EqualValues(t, 2, got)
	})
}

func TestAFailedReadIsSoonTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("away")
		s := newSharedRead(t.Context(), time.Minute, func(context.Context) (string, error) { return "rows", failure })
		_, err := s.get(time.Now().Add(maxWait))
		require.Error(t, err)

		failure = nil
		time.Sleep(time.Second)
		s.start()
		synctest.Wait()
		_, err = s.get(time.Now())
		assert.NoError(t, err)
	})
}
