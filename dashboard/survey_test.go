package dashboard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASlowSurveyNeitherHoldsUpPagesNorRunsAllTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		taken := 0
		s := surveyor{take: func(_ context.Context, result *survey) error {
			time.Sleep(10 * time.Second)
			taken++
			result.UnknownCount = taken
			return nil
		}}
		require.Nil(t, s.get(t.Context()))
		require.Nil(t, s.get(t.Context()))
		time.Sleep(98 * time.Second)
		require.Equal(t, 1, s.get(t.Context()).UnknownCount)
		time.Sleep(time.Minute)
		require.Equal(t, 1, s.get(t.Context()).UnknownCount, "nothing ran during the rest, or while nobody looked")

		s.expire() // during a survey, which may have missed the change
		time.Sleep(10 * time.Second)
		require.Equal(t, 2, s.get(t.Context()).UnknownCount)
		time.Sleep(10 * time.Second)
		require.Equal(t, 3, s.get(t.Context()).UnknownCount)
	})
}
