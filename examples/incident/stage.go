package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/corraltest"
)

// stage holds the servers of one run.
type stage struct {
	plan
	id       string // random, and part of the name of the table and of every Redis key
	embedded *corraltest.Redis
	redis    redis.Options
	admin    *redis.Client
	db       database
	fleets   int
}

func openStage(ctx context.Context, p plan) (*stage, error) {
	s := &stage{plan: p, id: "incident_" + strings.ToLower(rand.Text()[:12]), db: &standIn{}}
	if err := s.openRedis(ctx); err != nil {
		return nil, err
	}
	if p.mysqlDSN != "" {
		db, err := openMySQL(ctx, p.mysqlDSN, "corral_"+s.id)
		if err != nil {
			return nil, errors.Join(err, s.close())
		}
		s.db = db
	}
	return s, nil
}

func (s *stage) openRedis(ctx context.Context) (err error) {
	if s.redisURL == "" {
		s.embedded, err = corraltest.Start()
		if err != nil {
			return err
		}
		s.redis.Addr = s.embedded.Addr()
	} else {
		options, err := redis.ParseURL(s.redisURL)
		if err != nil { // it may quote the password
			return errors.New("-redis: write redis[s]://[user:password@]host[:port][/db]")
		}
		s.redis = *options
		s.redis.Password = cmp.Or(options.Password, os.Getenv("CORRAL_REDIS_PASSWORD"))
	}
	s.admin = s.newClient()
	if err := s.admin.Ping(ctx).Err(); err != nil {
		s.admin.Close()
		return fmt.Errorf("reaching Redis: %w", err)
	}
	return nil
}

func (s *stage) newClient() *redis.Client {
	options := s.redis
	return redis.NewClient(&options)
}

// keys lists the Redis keys that match a pattern.
func (s *stage) keys(ctx context.Context, pattern string) ([]string, error) {
	seen := map[string]bool{} // SCAN may repeat a key
	scan := s.admin.Scan(ctx, 0, pattern, 5000).Iterator()
	for key := range scan.Vals(ctx) {
		seen[key] = true
	}
	return slices.Collect(maps.Keys(seen)), scan.Err()
}

// close removes the run's table and keys. It has its own context, so that it works after Ctrl-C.
func (s *stage) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := s.db.close(ctx)
	if s.embedded != nil {
		return errors.Join(err, s.admin.Close(), s.embedded.Close())
	}
	return errors.Join(err, s.deleteKeys(ctx), s.admin.Close())
}

func (s *stage) deleteKeys(ctx context.Context) error {
	pattern := "*" + s.id + "*"
	keys, err := s.keys(ctx, pattern)
	for chunk := range slices.Chunk(keys, 1000) {
		if err == nil {
			err = s.admin.Del(ctx, chunk...).Err()
		}
	}
	if err != nil {
		return fmt.Errorf("deleting the Redis keys %s: %w", pattern, err)
	}
	return nil
}
