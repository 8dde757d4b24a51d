package queue

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

var boltQueue = System{
	Label: Label{"bbolt", "bbolt", Peer,
		"one process only. `Update` for one goroutine, and `Batch`, sized to the goroutines, for more; no freelist sync. Its NoSync is weaker than the others': a power cut can ruin the file."},
	OneProcess: true,
	Seed:       seedBolt, Count: countBolt,
	Open: func(_ context.Context, cfg Config) (Queue, error) {
		db, err := openBolt(cfg.Place, cfg.NoSync)
		if err != nil {
			return nil, err
		}
		q := boltCalls{db, db.Update}
		if cfg.Goroutines > 1 {
			db.MaxBatchSize, db.MaxBatchDelay, q.write = cfg.Goroutines, time.Millisecond, db.Batch
		}
		return newLoop(q, cfg)
	},
}

// Jobs maps an id to a finishing time (0 until then) and a payload, and keys maps a
// key to an id. Due has a due time and an id for each unfinished job. A claim moves
// that entry to the end of its lease, so the entry is also the lease's token.
var boltJobs, boltKeys, boltDue = []byte("jobs"), []byte("keys"), []byte("due")

func openBolt(dir string, noSync bool) (*bbolt.DB, error) {
	return bbolt.Open(filepath.Join(dir, "queue.bolt"), 0o600, &bbolt.Options{
		NoSync: noSync, NoGrowSync: noSync, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
		InitialMmapSize: 1 << 30, Timeout: time.Second,
	})
}

func boltTime(t time.Time) []byte { return binary.BigEndian.AppendUint64(nil, uint64(t.UnixMilli())) }

func seedBolt(_ context.Context, dir string, want Census) error {
	db, err := openBolt(dir, true)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{boltJobs, boltKeys, boltDue} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		q := boltCalls{db, func(fn func(*bbolt.Tx) error) error { return fn(tx) }}
		for i := range want.Finished {
			if err := mustAdd(q.append(SeedKey(i))); err != nil {
				return err
			}
			entry, _, _, err := q.claim()
			if err := errors.Join(err, q.ack(entry)); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, db.Close())
}

func countBolt(_ context.Context, dir string) (n Census, err error) {
	db, err := openBolt(dir, true)
	if err != nil {
		return n, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(boltJobs).ForEach(func(_, job []byte) error {
			if binary.BigEndian.Uint64(job) != 0 {
				n.Finished++
			} else {
				n.Unfinished++
			}
			return nil
		})
	})
	return n, errors.Join(err, db.Close())
}

type boltCalls struct {
	*bbolt.DB
	write func(func(*bbolt.Tx) error) error
}

func (q boltCalls) append(key string) (added bool, err error) {
	err = q.write(func(tx *bbolt.Tx) error {
		jobs, keys := tx.Bucket(boltJobs), tx.Bucket(boltKeys)
		if added = keys.Get([]byte(key)) == nil; !added {
			return nil
		}
		jobs.FillPercent = 1 // ids only rise
		seq, err := jobs.NextSequence()
		id := binary.BigEndian.AppendUint64(nil, seq)
		return errors.Join(err, jobs.Put(id, append(make([]byte, 8, 8+len(Payload)), Payload...)),
			keys.Put([]byte(key), id), tx.Bucket(boltDue).Put(append(boltTime(time.Now()), id...), []byte{1}))
	})
	return added, err
}

func (q boltCalls) claim() (entry, payload []byte, ok bool, err error) {
	err = q.write(func(tx *bbolt.Tx) error {
		due, now := tx.Bucket(boltDue), time.Now()
		first, _ := due.Cursor().First()
		if ok = first != nil && bytes.Compare(first[:8], boltTime(now)) <= 0; !ok {
			return nil
		}
		entry = append(boltTime(now.Add(lease)), first[8:]...)
		payload = bytes.Clone(tx.Bucket(boltJobs).Get(first[8:])[8:])
		return errors.Join(due.Delete(first), due.Put(entry, []byte{1}))
	})
	return entry, payload, ok, err
}

func (q boltCalls) ack(entry []byte) error {
	return q.write(func(tx *bbolt.Tx) error {
		jobs, due := tx.Bucket(boltJobs), tx.Bucket(boltDue)
		if due.Get(entry) == nil {
			return errStale
		}
		jobs.FillPercent = 1
		id := entry[8:]
		return errors.Join(due.Delete(entry), jobs.Put(id, slices.Concat(boltTime(time.Now()), jobs.Get(id)[8:])))
	})
}
