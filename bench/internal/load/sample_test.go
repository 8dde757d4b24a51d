package load

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eventjournal/eventjournal/bench/internal/queue"
)

func TestTheAuditRefusesCountsThatTheStoreDoesNotBearOut(t *testing.T) {
	census := func(finished, unfinished int64) queue.Census {
		return queue.Census{Finished: finished, Unfinished: unfinished}
	}
	keeps, tallies := queue.System{}, []tally{{Appended: 5, Acked: 4}, {Appended: 3, Acked: 3}}
	assert.NoError(t, audit(keeps, census(100, 0), census(107, 1), tallies))
	assert.NoError(t, audit(queue.System{Forgets: true}, census(100, 0), census(0, 1), tallies))
	assert.ErrorContains(t, audit(keeps, census(100, 0), census(106, 2), tallies), "the store holds")
	assert.ErrorContains(t, audit(keeps, census(100, 0), census(107, 0), tallies), "the store holds")
	assert.ErrorContains(t, audit(keeps, census(100, 0), census(100, 0), []tally{{}}), "no job was done")
	assert.ErrorContains(t, audit(keeps, census(100, 7), census(107, 0), []tally{{Acked: 7}}), "the backlog ran out")
}
