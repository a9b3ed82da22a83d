#!/usr/bin/env bash
# One host of a standalone cluster.
#   master                     the master, on port 7077, with its page on 8080
#   worker [OPTION...]         a worker of $SPARK_MASTER; the options are Spark's, such as --cores 2
#   submit ARGUMENT...         spark-submit to $SPARK_MASTER
#   demo [KEY=VALUE...]        the flights demo, in the working directory, which the workers must share
#   COMMAND [ARGUMENT...]      anything else, as it is
set -euo pipefail

home=$(cd "$(dirname "$0")/.." && pwd)
master=${SPARK_MASTER:-spark://master:7077}
export PATH=$home/.venv/bin:$PATH PYSPARK_PYTHON=$home/.venv/bin/python

submit() {
  exec spark-submit --master "$master" --properties-file "$home/conf/spark/standalone.properties" "$@"
}

case "${1:-}" in
  master)
    # Its REST server would be a second way in, and one that takes no password.
    export SPARK_DAEMON_JAVA_OPTS="-Dspark.master.rest.enabled=false ${SPARK_DAEMON_JAVA_OPTS:-}"
    exec spark-class org.apache.spark.deploy.master.Master "${@:2}"
    ;;
  worker)
    exec spark-class org.apache.spark.deploy.worker.Worker --work-dir "${TMPDIR:-/tmp}/spark-work" "${@:2}" "$master"
    ;;
  submit)
    submit "${@:2}"
    ;;
  demo)
    python "$home/examples/flights.py" fetch
    (submit --executor-cores 1 --conf spark.task.cpus=1 "$home/jobs/run.py" "$home/conf/flights.yaml" "${@:2}")
    exec python "$home/examples/flights.py" show
    ;;
  *)
    exec "$@"
    ;;
esac
