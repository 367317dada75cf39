package rolling

import (
	"reflect"
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestRedisComesBackOlderDuringARollingDeploy(t *testing.T) {
	releasedBinary, treeBinary := buildNodes(t)
	released, tree := build{"released", releasedBinary, nil}, build{"tree", treeBinary, nil}
	for _, order := range [][2]build{{released, tree}, {tree, released}} {
		t.Run("restart, and the "+order[0].name+" build writes", func(t *testing.T) {
			t.Parallel()
			d, server := newDeploy(t, setup{}, order[0], order[1]), testenv.Redis(t)
			d.redis = server.Addr
			writer, reader := d.start(d.first), d.start(d.second)
			writer.settlesOn(corral.FromRedis, small)
			reader.readsFrom(corral.FromRedis, small)
			server.Save()
			d.db.write(small)
			writer.call("Invalidate", small)
			server.Restart()

			d.start(tree).settlesOn(corral.FromRedis, small)
			writer.settlesOn(corral.FromRedis, small)
			reader.settlesOn(corral.FromRedis, small)
		})

		t.Run("failover, and the "+order[0].name+" build writes", func(t *testing.T) {
			t.Parallel()
			d, primary := newDeploy(t, setup{}, order[0], order[1]), testenv.Redis(t)
			replica, address := primary.Replica(t), testenv.Proxy(t, primary.Addr)
			d.redis = address.Addr
			writer, reader := d.start(d.first), d.start(d.second, "local")
			writer.settlesOn(corral.FromRedis, small)
			reader.settlesOn(corral.FromLocal, small)
			replica.FallBehind(primary)
			d.db.write(small)
			writer.call("Invalidate", small)
			replica.Promote()
			address.MoveTo(replica.Addr)
			primary.Kill()

			d.eventually("the new row in the local tier", func() bool {
				var answer Answer
				reader.begin("Get", small, &answer)()
				return answer.Info.Source == corral.FromLocal && reflect.DeepEqual(answer.Row, d.db.row(small))
			})
			writer.settlesOn(corral.FromRedis, small)
		})
	}
}
