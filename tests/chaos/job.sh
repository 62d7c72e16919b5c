# What every job of the campaign runs. It keeps its own copy of each line that it prints, outside
# its node, before it prints it. With no BEATS it goes on until it is ended, or FINISH exists.
record=$(mktemp "$RECORDS/$JOB.XXXXXXXX")
say() {
  local line="$EPOCHREALTIME $*"
  echo "$line" >>"$record"
  echo "$line"
}
machine=${HOME%/home}
say began "${SKYBUS_ATTEMPT:-1}" "$SKYPILOT_NODE_RANK" "${machine##*/}"

# Most work on through their grace, as one that saves its state would.
[[ $JOB = *[147] ]] || trap '' TERM
beat=0 state=${SKYBUS_CHECKPOINT_DIR:+$SKYBUS_CHECKPOINT_DIR/beat}
[ -s "$state" ] && read -r beat <"$state"
until [ "$beat" = "$BEATS" ] || [ -e "$FINISH" ]; do
  say beat $((++beat)) "$RANDOM"
  if [ -n "$state" ] && ((beat % 8 == 0)); then
    { echo "$beat" >"$state.new" && mv "$state.new" "$state"; } 2>/dev/null
  fi
  sleep 0.25
done
say finished
