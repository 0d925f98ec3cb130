package etcd

import (
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// A keyRange is the keys from first up to end, or first alone if end is empty.
type keyRange struct{ first, end string }

func (s *store) key(kind directory.Kind, name string) string {
	return s.config.Prefix + "/" + string(kind) + "/" + name
}

func (s *store) everyAgent() keyRange {
	prefix := s.key(directory.Agents, "")
	return keyRange{prefix, clientv3.GetPrefixRangeEnd(prefix)}
}

// agentIn returns the agent that a record lists, unless the record is deleted, damaged or not Ferry's.
func (s *store) agentIn(record *mvccpb.KeyValue) (directory.Entry, bool) {
	name := strings.TrimPrefix(string(record.Key), s.key(directory.Agents, ""))
	e, err := decode(directory.Agents, name, record.Value)
	return e, err == nil && directory.CheckName(name) == nil
}
