-- Marks a server process: the script cache is the process's own. Redis 6.2 does copy it to replicas
-- and into some snapshots, so the reply adds an address in memory, which differs between processes.
return tostring(rawget(_G, 'struct'))
