package redisstore

import (
	"context"
	"log/slog"

	"github.com/redis/go-redis/v9"
)

var neededSettings = []struct{ name, value, risk string }{
	{"appendonly", "yes", "a restart loses the sends since the last snapshot"},
	{"appendfsync", "always", "a crash of the host loses the latest sends"},
	{"no-appendfsync-on-rewrite", "no", "a crash of the host during a rewrite loses the latest sends"},
	{"maxmemory-policy", "noeviction", "a full server drops sends or pauses"},
}

// warnOfSettings checks the server, or each primary of a cluster.
func warnOfSettings(ctx context.Context, client redis.UniversalClient, log *slog.Logger) {
	var err error
	if cluster, ok := client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			return checkSettings(ctx, node, log.With("server", node.Options().Addr))
		})
	} else {
		err = checkSettings(ctx, client, log)
	}
	if err != nil {
		log.WarnContext(ctx, "Redis does not show its settings; check that it has appendonly yes, appendfsync always, "+
			"no-appendfsync-on-rewrite no and maxmemory-policy noeviction", "error", err)
	}
}

func checkSettings(ctx context.Context, server redis.Cmdable, log *slog.Logger) error {
	for _, needed := range neededSettings {
		actual, err := server.ConfigGet(ctx, needed.name).Result()
		if err != nil {
			return err
		}
		if actual[needed.name] != needed.value {
			log.WarnContext(ctx, "a Redis setting can lose acknowledged writes",
				"setting", needed.name, "is", actual[needed.name], "needs", needed.value, "risk", needed.risk)
		}
	}
	return nil
}
